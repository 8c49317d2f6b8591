"""`.vhs` bundles, which are made and imported by the code that copies between repositories."""
