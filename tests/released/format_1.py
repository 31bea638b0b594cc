"""Turn a saved model into what format 1 would have held, for cases that the stored files lack."""

from cpal.store import load_record, save_record

KINDS = {"sklearn": "scikit", "rlsdla": "dictionary"}


def downgrade_model(path, **changes):
    record = load_record(path)
    learner = record.pop("learner")
    record["guaranteed"] = record.pop("caveat") is None
    record["model"]["kind"] = KINDS.get(learner, learner)
    del record["columns"], record["is_table"], record["reads_lazily"]
    if record["image_format"]:
        del record["image_format"]["full_depth"]
    if record["features"]:
        record["features"]["settings"].pop("whole_picture", None)
    if learner == "cnn":
        name, settings = record["model"].pop("architecture")
        settings.pop("whole_picture", None)
        record["model"] |= {"lenet": None, "timm": None, name: settings}
    save_record(record | {"format": 1} | changes, path)
