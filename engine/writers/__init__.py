"""Records, headers and summaries, in the forms that downstream tools expect."""
