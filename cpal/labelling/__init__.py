"""A person's labelling project: its store, batches, label files, audits and exports.

An "item" is one distinct picture, which several files may hold. Items and classes are numbered from 1. An "answer"
is what one person says of an item: a class, or "can't tell". An item has a "label" when its answers name one class.

`Session` is the way in, `store` holds all the SQL, and the sentences for people are in `cpal.cli.sentences`.
`status` and `add` must stay quick, so their modules load no torch.
"""
