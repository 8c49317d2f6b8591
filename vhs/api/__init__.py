"""The methods of `Repository`, one module a command group. They check arguments and call the layers below.

Each method imports its own layer, so that a command loads only what it runs.
"""
