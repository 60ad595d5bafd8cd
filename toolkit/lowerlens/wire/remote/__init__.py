"""Files that lie on a server. Nothing here is imported, and so neither is fsspec, until one is asked for."""
