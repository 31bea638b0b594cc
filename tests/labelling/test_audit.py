import pytest
from PIL import Image

from cpal.errors import InputError


@pytest.fixture
def trained(desk):
    for _ in range(2):
        desk("next", "--size", 9)
        desk.answer()
    return desk


@pytest.fixture
def audited(trained):
    trained("audit", "--size", 100)
    trained.answer()
    return trained


def by_model(rows):
    return [row for row in rows if row["source"] == "model"]


def test_from_no_labels_to_a_guarantee(trained):
    desk = trained
    plain = desk.export()[1]
    assert not by_model(plain) and all(len(row["suggestions"].split("|")) == 3 for row in plain if not row["label"])
    with pytest.raises(InputError, match="needs an audit"):
        desk.export("--max-error", 0.05)
    desk("audit", "--size", 100)
    assert "predictions" not in (desk.batch() / "label-studio.json").read_text()
    assert '"suggestion": "' not in (desk.batch() / "sheet.html").read_text(encoding="utf-8")
    desk.answer(desk.rows()[:99])
    with pytest.raises(InputError, match="not finished: 1 of"):
        desk.export("--max-error", 0.05)
    assert "still open" in desk("audit") and "still open" in desk("next")
    assert "export" in desk.answer()
    words, rows = desk.export("--max-error", 0.05, "--folders", desk.root / "sorted")
    assert "With 90% confidence, at most 5% of the model's 182 labels" in words
    assert all(row["label"] == desk.truth(row) for row in rows)
    assert len(list((desk.root / "sorted" / "red").iterdir())) == 100
    assert not by_model(desk.export("--max-error", 0.001)[1])
    desk.export("--max-error", 0.05)
    assert "0 new, 118 already known" in desk("add", desk.root / "out.csv")


@pytest.mark.parametrize("change", ["label", "correction", "image", "class", "merge", "audit", "batch"])
def test_later_work_takes_no_label_away(audited, change):
    desk = audited
    state = audited.state()
    before = {row["path"] for row in by_model(desk.export("--max-error", 0.05)[1])}
    desk("rename", "red", "crimson")
    if change == "image":
        desk.paint(desk.images / "red_new.png", "red", 999)
    taught = min(state.labels.keys() - state.latest_batch.suggestions.keys())
    {
        "label": lambda: desk.say([(state.id(state.pool[0]), "red")]),
        "correction": lambda: desk.say([(state.id(taught), "?")]),
        "image": lambda: desk("init"),
        "class": lambda: desk("init", "--classes", "pink"),
        "merge": lambda: desk("rename", "blue", "green", "--merge"),
        "audit": lambda: desk("audit", "--size", 20),
        "batch": lambda: desk("next"),
    }[change]()
    words, rows = desk.export("--max-error", 0.05)
    assert len(before) == 182 and before <= {row["path"] for row in rows if row["label"]}
    assert "at most 5% of the model's 182 labels" in words
    assert ("need a new check" in words) == (change == "class")
    assert not any(row["label"] for row in rows if row["path"] == "red_new.png")


def test_a_merge_that_makes_a_class_dominant_withholds_nothing(audited):
    audited("init", "--classes", "pink")
    for name in ("green", "blue"):
        audited("rename", name, "red", "--merge")
    assert len(by_model(audited.export("--max-error", 0.05)[1])) == 182


def test_an_audit_looks_at_the_folder_first(trained):
    trained.paint(trained.images / "red_new.png", "red", 999)
    with pytest.raises(InputError, match="folder has changed"):
        trained("audit")


def test_a_finished_audits_answers_can_only_get_worse(trained):
    trained("audit", "--size", 100)
    rows = trained.rows()
    trained.say([(row["id"], "?") for row in rows[:40]])
    trained.answer(rows[:20])  # no bound has been shown yet, so these count
    trained.answer(rows[40:])
    assert "right on 80 of 100" in trained.export("--max-error", 0.05)[0]
    trained.answer(rows[20:40])
    words, exported = trained.export("--max-error", 0.05)
    assert "right on 80 of 100" in words and not by_model(exported)


def test_overall_lets_an_audit_label_more(trained):
    trained("audit", "--size", 56)
    trained.answer()
    alone, overall = (len(by_model(trained.export("--max-error", 0.05, *more)[1])) for more in ([], ["--overall"]))
    assert alone < overall


def test_an_audit_never_asks_about_an_image_that_was_shown_with_a_suggestion(trained):
    trained("next", "--size", 150)
    shown = {row["id"] for row in trained.rows()}
    trained("audit", "--size", 100)
    assert not shown & {row["id"] for row in trained.rows()}
    trained.answer()
    assert len(by_model(trained.export("--max-error", 0.2)[1])) == 300 - 18 - 150 - 100


def test_plain_batches_lead_to_an_audit(desk):
    advice = []
    for _ in range(4):
        desk("next")
        advice.append(desk.answer().split("Next: cpal ")[1].split()[0])
    assert advice[0] == "next" and advice[-1] == "audit"


def test_cant_tell_counts_against_the_model(audited):
    audited.say([(row["id"], "?") for row in audited.rows()[::3]])
    words, rows = audited.export("--max-error", 0.05)
    assert "right on 66 of 100" in words and not by_model(rows)


def test_a_second_audit_has_less_risk_to_spend(trained):
    trained("audit", "--size", 70)
    trained.answer()
    assert len(by_model(trained.export("--max-error", 0.05)[1])) == 212
    trained("audit", "--size", 70)
    trained.answer()
    assert "Audit 1:" in trained.export("--max-error", 0.05)[0]  # the second, though as faultless, supports none


def test_the_bound_on_average_keeps_to_its_first_level(audited):
    assert not by_model(audited.export("--max-error", 0.015)[1])
    words, rows = audited.export("--max-error", 0.015, "--on-average")
    assert len(by_model(rows)) == 182 and "On average" in words
    with pytest.raises(InputError, match="Keep that level"):
        audited.export("--max-error", 0.1, "--on-average")


def test_a_dominant_class_is_withheld(desk):
    for path in sorted(desk.images.glob("[gb]*"))[4:-4]:
        path.unlink()
    for i in range(150):
        desk.paint(desk.images / f"red_more{i}.png", "red", 1000 + i)
    desk("init")
    for command, size in [("next", 9), ("audit", 100)]:
        desk(command, "--size", size)
        desk.answer()
    words, rows = desk.export("--max-error", 0.05)
    assert "Always answering red" in words and "red" not in {row["label"] for row in by_model(rows)}
    assert len(by_model(desk.export("--max-error", 0.05, "--with-commonest")[1])) > 100


def test_export_overwrites_nobodys_work(trained):
    for target, message in [
        (trained.batch() / "labels.csv", "something else"),
        (trained.images / "a.csv", "never writes"),
    ]:
        with pytest.raises(InputError, match=message):
            trained("export", target)
    with pytest.raises(InputError, match="not empty"):
        trained.export("--folders", trained.project)
    trained.export()
    with (trained.root / "out.csv").open("a") as file:
        file.write("a note")
    with pytest.raises(InputError, match="edited"):
        trained.export()


def test_predict_gives_sets_only_from_a_reserved_sample(desk):
    for i, colour in enumerate(["red", "green", "blue"]):
        desk.paint(desk.root / "new" / f"{colour}_a.jpg", colour, 500 + i)
    (desk.root / "new" / "broken.png").touch()
    out = desk.root / "new.csv"
    desk("init", "--calibrate", 30)
    assert "(calibration): 30 images" in desk("next", "--size", 50)
    reserved = desk.rows()
    desk.answer(reserved[:29])
    assert not desk.state().training
    desk(
        "add",
        desk.write(
            [("path", "label"), *((path, desk.truth({"path": path})) for path in list(desk.state().files)[1::20])]
        ),
    )
    assert "no sets until 1 more" in desk("predict", desk.root / "new", out)
    desk.answer(reserved)
    words = desk("predict", desk.root / "new", out, "--epsilon", 0.1)
    assert "Left out: broken.png" in words and "at least 90%" in words
    assert [(row["label"], row["set"]) for row in desk.read(out)] == [(name, name) for name in ("blue", "green", "red")]
    desk.say([(row["id"], "?") for row in reserved[:4]])
    desk("predict", desk.root / "new", out)
    assert all(len(row["set"].split("|")) == 3 for row in desk.read(out))
    with pytest.raises(InputError, match="works once"):
        desk("init", "--calibrate", 40)


def test_an_audit_does_not_calibrate_new_images(audited):
    Image.new("F", (8, 8), 0.5).save(audited.images / "deep.tif")
    words = audited("predict", audited.images, audited.root / "new.csv")
    assert "301 images" in words and "no sets" in words
