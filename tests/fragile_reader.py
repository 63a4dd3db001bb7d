"""Apart from the tests, since a reader process must be able to import it."""

import os

from catcaller.engine.readers.file_reader import FileReader


class Fragile(FileReader):
    """Meets a fault at some reads of a.pod5, as a native library might."""

    def __init__(self, fault, places, *options):
        super().__init__(*options)
        self.fault, self.places = fault, places

    def _open(self, piece):
        file = super()._open(piece)

        def item(index, wanted):
            if piece.path.name == "a.pod5" and index in self.places:
                os.kill(os.getpid(), self.fault)
            return type(file).item(file, index, wanted)

        file.item = item
        return file
