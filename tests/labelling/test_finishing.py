"""The loop of `cpal next --max-error`, through the commands."""

import re
import shutil

import pytest

from cpal.errors import InputError
from tests.labelling.conftest import COLOURS, Desk

TARGET = ("--max-error", 0.05)


def finish(desk, *options):
    """How many questions that took."""
    asked = 0
    while "is done" not in desk("next", *TARGET, *options):
        asked += len(desk.rows())
        desk.answer()
    return asked


def until_the_check(desk):
    while "(check)" not in desk("next", *TARGET):
        desk.answer()
    return desk.rows()


def by_model(desk, *options):
    return {row["path"]: row["label"] for row in desk.export(*options or TARGET)[1] if row["source"] == "model"}


def other_than(label, step=1):
    return COLOURS[(COLOURS.index(label) + step) % 3]


def answer_but(desk, exceptions):
    rows = [(row["id"], exceptions.get(row["id"]) or desk.truth(row), row.get("batch", "")) for row in desk.rows()]
    return desk("add", desk.write([("id", "label", "batch"), *rows], f"{desk.batch().name}.csv"))


def copy_of(root, tmp_path):
    return Desk(shutil.copytree(root, tmp_path / "desk"))


@pytest.fixture(scope="module")
def checking_template(template, tmp_path_factory):
    desk = copy_of(template, tmp_path_factory.mktemp("checking"))
    until_the_check(desk)
    return desk.root


@pytest.fixture
def checking(checking_template, tmp_path):
    """With the first batch of its check open."""
    return copy_of(checking_template, tmp_path)


@pytest.fixture
def done(checking):
    assert "The folder is done" in checking.answer()
    return checking


def test_one_loop_labels_every_image(desk):
    assert "--max-error 0.05" in desk("status")
    assert finish(desk) < 130
    batch = desk.batch()
    assert "export" in desk("next", *TARGET) and desk.batch() == batch
    words, rows = desk.export(*TARGET)
    assert all(row["label"] == desk.truth(row) for row in rows)
    count, errors = map(int, re.search(r"at most 5% of the model's (\d+) labels.*at most (\d+) files", words).groups())
    assert count == len(by_model(desk)) > 170 and errors <= 0.05 * count


def test_a_check_is_blind_and_shows_its_bound_on_the_way(checking):
    assert "predictions" not in (checking.batch() / "label-studio.json").read_text()
    rows = checking.rows()
    words = checking.answer(rows[:30])
    assert re.search(r"Bound so far: at most \d+ of 2\d\d model labels", words)
    assert len(rows) - 30 <= int(re.search(r"About (\d+) more answers", checking("status"))[1]) < len(rows)
    with pytest.raises(InputError, match="So far the check shows only"):
        checking.export(*TARGET)
    assert by_model(checking, "--max-error", 0.2)


def test_an_unanswered_draw_counts_against_those_after_it(checking):
    assert "is done" not in checking.answer(checking.rows()[1:])
    assert "is done" in checking.answer()


def test_it_ends_by_hand_where_no_bound_is_in_reach(desk):
    while "is done" not in desk("next", "--max-error", 0.001, "--size", 100):
        desk.answer()
    assert {row["source"] for row in desk.export("--max-error", 0.001)[1]} == {"person"}


def test_overall_takes_fewer_answers(checking_template, tmp_path):
    desk = copy_of(checking_template, tmp_path)
    rows = desk.rows()
    desk.answer(rows[:-6])
    assert "is done" not in desk("status") and "is done" in desk("next", *TARGET, "--overall")
    assert "at most 5% of all 300 labels" in desk.export(*TARGET, "--overall")[0]


@pytest.mark.parametrize(
    "steps, settled_step", [([1, 0, 0], 0), ([1, 1], 1), ([1, 0, 1], 1), ([1, 2, 0, 0], 0)], ids=str
)
def test_two_equal_answers_settle_a_difference(checking, steps, settled_step):
    row = checking.rows()[0]
    truth = checking.truth(row)
    for step in steps:
        ids = [each["id"] for each in checking.rows()]
        assert row["id"] in ids and len(ids) > 5
        answer_but(checking, {row["id"]: other_than(truth, step)})
        checking("add", checking.root / f"{checking.batch().name}.csv")  # the same file again is no second answer
        words = checking("next", *TARGET)
    assert checking.labels()[row["id"]] == other_than(truth, settled_step)
    assert ("is done" in words) == (settled_step == 0)
    if settled_step:
        assert row["id"] not in [each["id"] for each in checking.rows()]


def test_an_earlier_file_does_not_answer_a_repeated_question(checking):
    row = checking.rows()[0]
    answer_but(checking, {row["id"]: other_than(checking.truth(row))})
    first = checking.root / f"{checking.batch().name}.csv"
    checking("next", *TARGET)
    checking.answer([each for each in checking.rows() if each["id"] != row["id"]])
    assert "answer the 1 open image of" in checking("add", first)
    assert "1 asked again" in checking.answer([row])


def test_cant_tell_is_an_error_at_once(checking):
    row = checking.rows()[0]
    assert "is done" not in answer_but(checking, {row["id"]: "?"})
    checking("next", *TARGET)
    assert row["id"] not in [each["id"] for each in checking.rows()]
    finish(checking)
    assert 'but for 1 marked "can\'t tell"' in checking("status")


def test_an_answer_beside_the_models_suggestions_is_no_agreement(checking):
    drawn = {row["path"] for row in checking.rows()}
    rows = [(row["path"], checking.truth(row), "person", row["suggestions"]) for row in checking.export()[1]]
    header = ("path", "label", "source", "suggestions")
    words = checking("add", checking.write([header, *(row for row in rows if row[0] in drawn)]))
    assert "No bound yet" in words


def test_an_image_that_was_shown_with_a_suggestion_leaves_the_check(checking):
    checking.answer(checking.rows()[:20])
    checking("next", "--new", "--size", 30)
    shown = {row["path"] for row in checking.rows()}
    assert "(check)" in checking("next", *TARGET, "--new")
    checking.answer()
    finish(checking)
    assert not shown & by_model(checking).keys()


def test_a_changed_answer_worsens_the_bound_until_it_is_undone_or_made_up_for(done):
    row = done.rows()[0]
    before = by_model(done)
    for _ in range(2):
        assert "1 answer of the check changed" in done.say([(row["id"], other_than(done.truth(row)))])
        with pytest.raises(InputError, match="So far"):
            done.export(*TARGET)
        assert by_model(done, "--max-error", 0.2) == before
        assert "is done" in done.answer([row])
    done.say([(row["id"], other_than(done.truth(row)))])
    finish(done)
    assert by_model(done).items() <= before.items()


def test_an_error_that_is_changed_to_agree_stays_one(checking):
    row = checking.rows()[0]
    answer_but(checking, {row["id"]: "?"})
    bound = re.search("Bound so far.*", checking("status"))[0]
    assert bound in checking.say([(row["id"], checking.truth(row))], "--resolve")


def test_a_second_persons_slips_cost_only_their_own_questions(done):
    before = by_model(done)
    slips = {row["id"]: other_than(done.truth(row)) for row in done.rows()[:4]}
    done.say([(row["id"], slips.get(row["id"], done.truth(row))) for row in done.rows()], "--by", "second")
    assert finish(done) == 4 and by_model(done) == before


@pytest.mark.parametrize("columns", [("id", "label"), ("path", "label"), ("id", "label", "batch")])
def test_one_growing_table_finishes_the_folder(checking, columns):
    slip = checking.rows()[0]
    table = []
    for _ in range(3):
        rows = [row | {"label": checking.truth(row)} for row in checking.rows()]
        if not table:
            rows[0]["label"] = other_than(rows[0]["label"])
        table += [[row[column] for column in columns] for row in rows]
        checking("add", checking.write([columns, *table], "all.csv"))
        words = checking("next", *TARGET)
    assert "is done" in words and checking.labels()[slip["id"]] == checking.truth(slip)


def test_a_partly_answered_batch_lists_the_rest(checking):
    rows = checking.rows()
    assert rows[0]["path"] in checking.answer(rows[2:])
    assert "open.csv" in checking("next", *TARGET) and checking.read(checking.batch() / "open.csv") == rows[:2]


def test_an_export_that_comes_back_passes_no_model_label_for_a_persons(done):
    rows = done.export(*TARGET)[1]
    before = done.labels()
    edited = next(row for row in rows if row["source"] == "model")
    edited["label"] = other_than(edited["label"])
    assert f"not added yet: {edited['path']}." in done("add", done.write([rows[0], *map(dict.values, rows)]))
    stripped = done.write([("path", "label"), *((row["path"], row["label"]) for row in rows)])
    with pytest.raises(InputError, match="without its column source"):
        done("add", stripped)
    assert done.labels() == before
    done("add", stripped, "--by", "checker")
    assert len(done.labels()) == 300


def test_a_forecast_is_not_kept_for_other_images(done):
    for count in (1, 150):
        for i in range(count):
            done.paint(done.images / f"red_{count}_{i}.png", "red", 1000 + count + i)
        words = done("init")
        done("next", *TARGET)
    assert re.search(r"If all goes well, 6\d more answers", words)


def test_later_work_takes_nothing_away(done):
    before = by_model(done)
    promise = f"at most 5% of the model's {len(before)} labels"
    corrected = dict.fromkeys(list(before)[:150], "red")
    done("add", done.write([("path", "label"), *corrected.items()]))
    done("rename", "blue", "navy")
    done("next")
    (done.images / list(before)[-1]).unlink()
    done("init")
    words, rows = done.export()  # over the earlier file, and without the option
    assert promise in words and "keeps its --max-error" in words and all(row["label"] for row in rows)
    assert "is done" in done("next", *TARGET)
    done("export", done.root / "plain.csv")
    assert "model" not in {row["source"] for row in done.read(done.root / "plain.csv")}


def test_new_images_and_new_copies_are_a_delivery_of_their_own(done):
    before = by_model(done)
    original = min(before)
    shutil.copy(done.images / original, done.images / f"{done.truth({'path': original})}_!copy.png")
    for i in range(150):
        done.paint(done.images / f"{COLOURS[i % 3]}_new{i}.png", COLOURS[i % 3], 1000 + i)
    with pytest.raises(InputError, match="folder has changed"):
        done("next", *TARGET)
    done("init")
    assert by_model(done) == before and "151 files are not certified" in done.export(*TARGET)[0]
    assert finish(done) < 100
    words, rows = done.export(*TARGET)
    assert all(row["label"] == done.truth(row) for row in rows)
    assert "Delivery 1. Check 1" in words and "Delivery 2. Check 1" in words and words.count("90% confidence") == 2


def test_a_new_class_keeps_the_labels_and_needs_a_new_check(done):
    before = by_model(done)
    assert "A new check is needed" in done("init", "--classes", "pink")
    assert by_model(done) == before and "need a new check" in done.export(*TARGET)[0]
    assert finish(done) > 0
    assert "need a new check" not in done.export(*TARGET)[0]


def test_the_export_says_where_nothing_is_known_of_a_class(checking):
    checking.answer(checking.rows()[:1])
    words, _ = checking.export("--max-error", 0.999, "--overall")
    assert len(re.findall("unknown +unknown", words)) == 2 and "nothing is known" in words


def test_a_conflict_is_asked_about_before_the_end(done):
    taught = done.read(done.project / "batches" / "001" / "labels.csv")[0]
    assert "is done" not in done.say([(taught["id"], other_than(done.truth(taught)))], "--by", "second")
    assert finish(done) == 1 and done.labels()[taught["id"]] == done.truth(taught)


def test_what_a_status_calls_certified_stays_so(checking):
    checking.answer(checking.rows()[:45])
    level = ("--max-error", 0.08)
    assert "Certified" in checking("status", *level)
    state = checking.state()
    undrawn = [item for item in state.pool if item not in state.latest_batch.suggestions]
    checking.say([(state.id(item), "red") for item in undrawn[:150]])
    assert "Certified" in checking("status", *level)


def test_on_average_needs_an_audit(done):
    with pytest.raises(InputError, match="needs a finished audit"):
        done.export(*TARGET, "--on-average")


def test_an_audit_and_a_check_share_their_risk(done):
    assert "Audit 2 is not" not in done("audit", "--size", 150)
    done.answer()
    assert "Audit 2:" in done.export("--max-error", 0.02)[0]


@pytest.mark.parametrize(
    "options, message",
    [(["--max-error", 5], "between 0 and 1"), (["--overall"], "needs --max-error"), ([*TARGET, "--skipped"], "itself")],
)
def test_bad_options_are_refused(desk, options, message):
    with pytest.raises(InputError, match=message):
        desk("next", *options)
