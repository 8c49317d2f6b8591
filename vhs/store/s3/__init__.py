"""A store in an S3 bucket. Importing this loads botocore, which is slow."""

from vhs.store.s3.store import S3Store

__all__ = ["S3Store"]
