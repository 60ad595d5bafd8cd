"""Bytes in, columns out: containers and encodings that know nothing of any compiler."""
