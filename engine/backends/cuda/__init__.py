"""What the GPU back ends share. None of it has run on a GPU yet."""
