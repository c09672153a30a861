"""`BatchNorm`, the layer that follows any framework's convention."""
