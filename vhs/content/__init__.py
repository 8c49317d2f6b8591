"""A snapshot's stored content: writing and fetching frames, and reading and editing manifests."""
