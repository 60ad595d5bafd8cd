"""The objects that torch and ExecuTorch leave in a notebook. Neither is imported: each is known by its class."""
