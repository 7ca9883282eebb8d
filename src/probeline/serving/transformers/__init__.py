"""`probeline serve`: the transformers engine, and the HTTP server around it."""
