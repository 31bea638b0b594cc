"""One page, with its figures and tables, from a run or a whole sweep."""
