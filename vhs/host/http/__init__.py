"""The HTTP API: the routes that the gateway derives from `Repository`, and how it serves them."""
