"""What Dorado's command lines can ask for that CATCaller does not have."""

from ..engine import UsageError

_FEATURES = {
    "call modified bases": (
        "--modified-bases",
        "--modified-bases-models",
        "--modified-bases-threshold",
        "--modified-bases-batchsize",
    ),
    "measure poly(A) tails": ("--estimate-poly-a", "--poly-a-config"),
    "trim primers": ("--primer-sequences", "--extended-primers", "--sequencing-kit"),
    "trim RNA adapters": ("--rna-adapters",),
    "resume from a file of calls. Write a run folder (-o), which resumes by itself": (
        "--resume-from",
    ),
    "take the size of windows as an option, as each model has its own": (
        "--chunksize",
        "-c",
        "--overlap",
    ),
    "call duplex reads": ("duplex",),
    "align existing calls. Use minimap2 -y, or call with --reference": ("aligner",),
    "trim existing calls without barcodes. Calling trims them": ("trim",),
    "download models. Give a folder of them with --models-directory": ("download",),
    "correct reads, polish assemblies or call variants": ("correct", "polish", "variant"),
}
_LACKING = {word: feature for feature, words in _FEATURES.items() for word in words}


def refuse_if_lacking(word: str) -> None:
    """`word` is a command or an option that the parser does not know."""
    if word in _LACKING:
        raise UsageError(f"{word}: CATCaller does not {_LACKING[word]}")
