"""The data that the tools are measured on, and the edits made to copies of it."""
