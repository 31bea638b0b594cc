"""A person's labelling project. `status` and `add` must stay quick, so their modules load no torch."""
