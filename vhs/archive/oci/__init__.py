"""Container images, as OCI layouts and as `docker save` writes them."""
