from dataclasses import replace
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection, QuadMesh
from matplotlib.text import Text

from cpal.experiment.colours import are_alike, distances
from cpal.experiment.curves import MOST_CURVES, compare
from cpal.experiment.drawing import rendered
from cpal.experiment.layout import NARROW, WIDE
from cpal.experiment.report.figures import curves_of, figures_of
from cpal.experiment.report.verdicts import conclusion, ranking
from cpal.experiment.styles import BUILT_IN, HALVES, own_style, styles_of
from cpal.strategies.registry import PAPER_STRATEGIES, STRATEGIES
from tests.experiment import made_up

ARTICLE_INCHES = 345 / 72.27
PHONE_PIXELS = 360 - 2 * 12


def curves(study):
    return curves_of(study)(WIDE)


def lines(axes):
    return {line.get_label(): line for line in axes.lines if not line.get_label().startswith("_child")}


def look(line):
    return line.get_marker(), line.get_markerfacecolor(), line.get_color(), line.get_linestyle()


def shown_texts(figure):
    """Those that are drawn, each with its box. A figure also holds the labels of ticks beyond its axes."""
    boxes = {}
    draw = Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            boxes[text] = text.get_window_extent(renderer)

    FigureCanvasAgg(figure)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        rendered(figure, "png")
    return boxes


MANY = [f"mine k={k}" for k in range(MOST_CURVES)]
TWO_OF_EACH = [f"{name} k={k}" for name in list(BUILT_IN)[-MOST_CURVES // 2 :] for k in (1, 2)]


@pytest.mark.parametrize("arms", [list(BUILT_IN), MANY, [*made_up.TEN, *MANY[:14]], made_up.SWEEP, TWO_OF_EACH])
def test_curves_differ_in_colour_and_without_it(arms):
    styles = styles_of(arms)
    assert len({(style.marker, style.fill) for style in styles.values()}) == len(arms)
    assert min(distances(a.colour, b.colour)[0] for a, b in combinations(styles.values(), 2)) > 0.08
    assert styles == styles_of(reversed(arms))


@pytest.mark.parametrize("arms", [made_up.TEN, PAPER_STRATEGIES, made_up.SWEEP, ["mine", "cpal_lr", "random", "mclu"]])
def test_the_colours_of_usual_figures_stay_apart_for_colour_blind_readers(arms):
    pairs = combinations(styles_of(arms).values(), 2)
    assert min(distances(first.colour, second.colour).min() for first, second in pairs) > 0.06  # 0.02 is just visible


def test_a_built_in_strategy_looks_the_same_in_any_company():
    assert BUILT_IN.keys() == {*STRATEGIES.built_in, "random_all"}
    for name, style in BUILT_IN.items():
        assert styles_of([name, f"{name} k=2", f"{name} job=a", "Aaa", "badge"])[name] == style
        [variant] = styles_of([f"{name} k=2"]).values()
        assert variant.fill in HALVES and not are_alike(variant.colour, style.colour)


@pytest.mark.parametrize("arm", ["Mine", "Other", "cpal_lr lam=1"])
def test_an_arm_keeps_its_look_unless_that_clashes(arm):
    [alone] = styles_of([arm]).values()
    assert styles_of([arm, "random", "cpal_lr", "random_all"])[arm] == alone
    for other in [*BUILT_IN, *MANY, "Aaa"]:
        found = styles_of([arm, other])[arm]
        rival = own_style(other)
        assert found.dashes == alone.dashes
        assert found.colour == alone.colour or are_alike(alone.colour, rival.colour)
        assert (found.marker, found.fill) == (alone.marker, alone.fill) or alone.marker == rival.marker


def test_the_newest_version_looks_as_in_its_own_job():
    styles = styles_of(["Mine code=v9-ffffff", "Mine code=v10-aaaaaa", "random"])
    assert styles["Mine code=v10-aaaaaa"] == own_style("Mine") != styles["Mine code=v9-ffffff"]


def test_each_arm_has_its_own_panel_of_paired_differences():
    study = made_up.study(made_up.TEN, uneven=True)
    accuracy, balanced, *panels = curves(study).axes
    assert list(lines(accuracy)) == list(lines(balanced)) == study.standings.arms
    assert "balanced" in balanced.get_ylabel()
    assert [axes.get_title() for axes in panels] == [arm for arm in study.standings.arms if arm != "random"]
    assert len({axes.get_ylim() for axes in panels}) == 1

    last = study.results.query("acquired == 30").set_index("seed")
    for axes in panels:
        [(arm, line)] = lines(axes).items()
        [band] = axes.collections
        gap = study.intervals.difference(last[last["arm"] == arm], last[last["arm"] == "random"])
        x, y = band.get_paths()[0].vertices.T
        assert line.get_ydata()[-1] == pytest.approx(100 * gap.mean)
        assert np.ptp(y[x == 230]) == pytest.approx(200 * gap.half_width)
        assert look(line) == look(lines(accuracy)[arm]) == look(lines(balanced)[arm])


def test_the_initial_model_is_told_and_error_bars_stand_apart():
    study = made_up.study(made_up.TEN[:4])
    figure = curves(study)
    axes = figure.axes[0]
    initial = study.results.query("acquired == 0")["accuracy"].mean()
    assert f"{initial:.1%} with 200 labels" in " ".join(figure.get_suptitle().split())
    assert axes.get_xticks().tolist() == [210, 220, 230]
    assert axes.get_xlim()[0] > 205 and axes.get_ylim()[0] > 60
    places = sorted(bars.get_transform().transform((220, 80))[0] for bars in axes.collections)
    assert len(places) == 4 and np.diff(places).min() > 2 * figure.dpi / 72


@pytest.mark.parametrize("budgets", [[10], [10, 20]])
def test_one_seed_claims_no_intervals(budgets):
    figure = curves(made_up.study(["margin", "badge"], budgets, seeds=1))
    words = " ".join(text.get_text() for text in figure.findobj(Text))
    assert "1 seed." in words and "interval" not in words and "margin's" in words
    for drawn in figure.findobj(lambda artist: isinstance(artist, LineCollection | PolyCollection)):
        assert not any(np.isfinite(path.vertices).all() and len(path) for path in drawn.get_paths())


def test_a_figure_says_when_it_leaves_arms_out():
    study = made_up.study([*(f"arm{i}" for i in range(MOST_CURVES + 1)), "random"], [10], seeds=1)
    comparison = compare(study.results, study.standings)
    assert len(comparison.accuracy) == MOST_CURVES and "random" in comparison.accuracy
    assert f"Of {MOST_CURVES + 2} strategies" in comparison.remarks[-1]


def test_an_arm_looks_the_same_in_every_section():
    studies = [made_up.study(arms, seeds=1) for arms in (["badge", "Other", "mine"], ["mine"])]
    first, second = (lines(figures_of(study)["curves"](WIDE).axes[0]) for study in studies)
    assert look(first["mine"]) == look(second["mine"])


def test_a_sweep_leads_with_heat_maps_of_every_budget_on_one_scale():
    study = made_up.study(made_up.SWEEP, budgets=range(1, 14), seeds=1)
    figures = figures_of(study)
    assert list(figures) == ["heat_map", "curves"]
    *panels, bar = figures["heat_map"](WIDE).axes
    headings = [axes.get_title().splitlines()[0] for axes in panels]
    assert headings == ["mean over budgets", *(f"{labels} labels" for labels in range(201, 214))]
    assert [label.get_text() for label in panels[0].get_xticklabels()] == ["0.5", "2", "10"]
    assert [label.get_text() for label in panels[0].get_yticklabels()] == ["0", "0.3", "1"]
    meshes = [axes.findobj(QuadMesh)[0] for axes in panels]
    assert not any(axes.patches for axes in panels)  # a frame would look like a verdict
    assert {mesh.get_clim() for mesh in meshes} == {bar.get_xlim()}
    assert meshes[0].get_array()[2, 0] == pytest.approx(100 * study.standings.means["cpal_lr eta_scale=0.5 lam=1"])

    backwards = replace(study, results=study.results[::-1])
    assert list(compare(backwards.results, backwards.standings).accuracy) == backwards.standings.arms

    # A grid's cells are not ranked, so the conclusion is about the curves. A random search fills no map.
    grid = replace(study, results=study.results.assign(in_grid=study.results["arm"].isin(made_up.SWEEP[2:])))
    search = made_up.study([f"cpal_lr eta={i} lam={i}" for i in range(1, 6)], [10], seeds=1)
    assert list(figures_of(grid)) == list(figures_of(search)) == ["curves", "heat_map"]


@pytest.mark.parametrize(
    ("scales", "lams", "remark"),
    [([0.5, 1], ["0", "1"], "The ranked cpal_lr is not on this grid"), ([1], ["0", "0.3", "1"], "has only cpal_lr.")],
)
def test_a_grid_is_said_to_be_unranked_and_its_map_has_no_gaps(scales, lams, remark):
    cells = [f"cpal_lr eta_scale={scale} lam={lam}" for scale in scales for lam in (0, 1)]
    study = made_up.study(["cpal_lr", "random", *cells], [10], seeds=1)
    study.results["in_grid"] = study.results["arm"].isin(cells)
    figure = figures_of(study)["heat_map"](WIDE)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == lams
    note = " ".join(figure.get_suptitle().split())
    assert remark in note and "blank" not in note
    assert "Grid cells are not ranked" in note and "Grid cells are not ranked" in ranking(study).caption
    assert f"leaves {len(cells)} grid cells unranked" in conclusion(study)


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize(
    ("arms", "budgets", "width"),
    [
        ([*made_up.ODD, "random"], range(500, 10500, 500), WIDE),
        ([*made_up.ODD, "random"], [10, 20, 40, 80, 160, 320], NARROW),
        ([*made_up.ODD, "random"], [10], NARROW),
        ([f"cpal_lr eta={10.0**power} lam={lam}" for power in range(-6, 3) for lam in (0, 1)], [10, 20], NARROW),
    ],
)
def test_text_is_legible_whole_and_apart(arms, budgets, width):
    draw, *_ = figures_of(made_up.study(arms, budgets, seeds=2, data=made_up.ODD[-1])).values()
    with matplotlib.rc_context({"font.size": 30, "savefig.bbox": "tight"}):  # as in a user's matplotlibrc
        figure = draw(width)
        boxes = shown_texts(figure)
    smallest = min(text.get_fontsize() for text in boxes)
    if width == WIDE:
        assert smallest * ARTICLE_INCHES / width >= 6.5
    else:
        assert smallest / 72 * PHONE_PIXELS / width >= 10
    right, top = figure.get_size_inches() * 200
    for text, box in boxes.items():
        assert box.x0 >= 0 and box.y0 >= 0 and box.x1 <= right and box.y1 <= top, text
    for first, second in combinations(boxes, 2):
        assert not boxes[first].overlaps(boxes[second]), (first, second)


def test_a_pdf_has_the_figures_width_and_no_type_3_font():
    pdf = rendered(curves(made_up.study(["random"], seeds=1)), "pdf")
    assert b"/MediaBox [ 0 0 396 " in pdf and b"/Type3" not in pdf
