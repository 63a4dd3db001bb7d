"""What the GPU back ends share. It has run on a stand-in for the driver, but never on a GPU."""
