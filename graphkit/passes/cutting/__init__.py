"""What `extract` needs to find a part of a model, and to make it stand alone."""
