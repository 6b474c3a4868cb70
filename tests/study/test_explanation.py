"""`explain` as text and as a page, and `draw`."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops
from tinylip.study.cases import CASES

MARKUP = [
    "</script><script>document.title = 'ran'</script>",
    '"><img src=x onerror="document.title = `ran`">',
    "<b>$name \\N &amp; [red]{a|b}</b>",
]


def small_graph():
    w = tl.Tensor([[0.5, -1.0], [0.25, 2.0]], requires_grad=True)
    b = tl.Tensor([0.1, 0.2], requires_grad=True)
    h = ops.tanh(tl.Tensor([[1.0, 2.0], [3.0, -1.0]]) @ w + b)
    return {"w": w, "b": b, "h": h, "loss": (h * 2 + h).sum()}


def marked_up_graph():
    def double(x):
        return 2 * x, lambda g: 2 * g  # <i>not italic</i>

    double.__name__ = MARKUP[2]
    x = tl.Tensor([1.0], requires_grad=True)
    loss = tl.custom_op(double)(x).sum()
    return loss, {MARKUP[0]: x, MARKUP[1]: loss}


def test_the_steps_hold_the_gradients_that_backward_then_finds():
    names = small_graph()
    steps = tl.explain(names["loss"], names).steps
    assert [step.op for step in steps] == ["sum", "add", "multiply", "tanh", "add", "matmul"]
    assert names["w"].grad is None
    names["loss"].backward()
    np.testing.assert_array_equal(steps[-1].shares[1].gradient.values, names["w"].grad.numpy())
    np.testing.assert_array_equal(steps[-2].shares[1].gradient.values, names["b"].grad.numpy())
    np.testing.assert_array_equal(steps[2].shares[0].total.values, np.full((2, 2), 3))


def test_the_text_has_rules_and_the_callers_names_and_only_small_values():
    model = nn.Sequential(nn.Dense(30, 2))
    score = ops.tanh(model(np.ones((1, 30)))).sum()
    text = str(tl.explain(score))
    for words in (
        "L = score",
        "dx = g·(1 − y²)",
        "∂L/∂model.layers.0.weight (30 × 2)",
        "rms",
        "[[1 1]]",
    ):
        assert words in text


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_built_in_op_has_a_rule_and_a_source(case):
    inputs = [tl.Tensor(x, requires_grad=True) for x in case.inputs()]
    with tl.use_backend("reference"):
        loss = (case.function(*inputs) ** 2).sum()
        if case.order == 2:
            loss = loss + sum((g * g).sum() for g in tl.grad(loss, inputs, create_graph=True))
        steps = tl.explain(loss, {}).steps
    for step in steps:
        assert step.rule, step.op
        assert step.source.code


@pytest.mark.parametrize(
    ("function", "shown"),
    [
        (lambda x: x[0, 1:, ..., ::2], ["with index = (0, 1:, ..., ::2)", "dx[index] += g"]),
        (lambda x: x[[1, 1]], ["with index = ([1, 1])"]),
        (lambda x: ops.dropout(x, 0.25), ["with p = 0.25"]),
        (lambda x: ops.cross_entropy(x[0], [1, 0, 1, 1]), ["with labels = [1, 0, 1, 1]"]),
        (lambda x: ops.conv1d(x, np.ones((2, 2, 1)), stride=2), ["kernel (2,), stride (2,)"]),
        (ops.sigmoid, ["y = 1 / (1 + e⁻ˣ)", "dx = g·y·(1 − y)"]),
        (ops.tanh, ["dx = g·(1 − y²)"]),
        (ops.sqrt, ["dx = g / 2y"]),
        (ops.abs, ["dx = g·sign x\n"]),
    ],
)
def test_a_step_shows_the_ops_equations_and_settings(function, shown):
    with tl.use_backend("reference"):
        explanation = tl.explain(function(tl.Tensor(np.ones((2, 4, 2)), requires_grad=True)).sum())
    for text in shown:
        assert text in str(explanation)
        assert text.removeprefix("with ").strip() in explanation.html()


def test_a_custom_op_shows_its_own_source_even_under_a_built_in_name():
    @tl.custom_op
    def tanh(x):
        return x, lambda g: None

    x = tl.Tensor([1.0], requires_grad=True)
    explanation = tl.explain(tanh(x * 2).sum())
    assert "lambda g: None" in str(explanation)
    assert "1 − y²" not in str(explanation)
    assert explanation.steps[-1].upstream is None


def test_control_characters_in_a_name_are_spelled_out():
    x = tl.Tensor(1.0, requires_grad=True)
    assert "a\\x1b[2J\\n" in str(tl.explain(x * 2, {"a\x1b[2J\n": x}))


@pytest.mark.parametrize("show", [tl.explain, tl.draw])
def test_a_graph_that_cannot_be_shown_gets_a_clear_error(show):
    x = tl.Tensor(1.0, requires_grad=True)
    with pytest.raises(ValueError, match="no graph"):
        show(x)
    (y := x * 2).backward()
    with pytest.raises(RuntimeError, match="before calling backward"):
        show(y)
    for _ in range(5001):
        x = x + 1
    with pytest.raises(ValueError, match="too many"):
        show(x)


def test_draw_writes_dot_with_values_and_gradients(tmp_path):
    a = tl.Tensor(3.0, requires_grad=True)
    graph = tl.draw(a * a, tmp_path / "graph.dot")
    assert r"a\nvalue 3\ngrad 6" in (tmp_path / "graph.dot").read_text() == graph.source
    assert a.grad is None
    with pytest.raises(ValueError, match="should end in"):
        tl.draw(a * a, tmp_path / "graph")


def test_draw_names_the_missing_program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="install graphviz"):
        tl.draw(small_graph()["loss"], tmp_path / "graph.svg")


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_names_stay_text_in_a_drawing(tmp_path):
    loss, names = marked_up_graph()
    tl.draw(loss, tmp_path / "graph.svg", names)
    texts = {element.text for element in ElementTree.parse(tmp_path / "graph.svg").iter()}
    assert set(MARKUP) <= texts


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--disable-component-update"]
        flags = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", *offline]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(offline=True, viewport={"width": 1000, "height": 400}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("file:") or faults.append(request))
    yield page
    page.close()
    assert not faults


@pytest.mark.slow
def test_the_page_steps_forward_and_back_and_links_to_the_source(page, tmp_path):
    names = small_graph()
    page.goto(tl.explain(names["loss"], names).save(tmp_path / "page.html").as_uri())
    heading = page.locator("h2:visible")
    assert heading.inner_text().startswith("loss = sum(")
    assert page.is_disabled("#previous")
    page.keyboard.press("End")
    assert heading.inner_text() == "matmul_1 = matmul(constant_1, w)"
    assert page.locator(".receiving title").text_content() == "w: 2 × 2"
    page.click("#previous")
    page.keyboard.press("ArrowLeft")
    assert heading.inner_text() == "h = tanh(add_1)"
    assert page.inner_text("#position") == "Step 4 of 6"

    source = page.locator(".source:visible")
    before = source.bounding_box()["y"]
    page.click("a:visible")
    assert source.bounding_box()["y"] < before
    assert "def tanh(" in source.inner_text()
    page.click(".node.op:has-text('multiply_1')")
    page.click("#next")
    assert heading.inner_text() == "h = tanh(add_1)"


@pytest.mark.slow
def test_names_stay_text_in_a_notebooks_frame(page):
    page.set_content(tl.explain(*marked_up_graph())._repr_html_())
    frame = page.frame_locator("iframe")
    assert MARKUP[1] in frame.locator("h1").inner_text()
    frame.locator("#next").click()
    assert f"{MARKUP[2]}({MARKUP[0]})" in frame.locator("h2:visible").inner_text()
    assert "<i>not italic</i>" in frame.locator(".source:visible").inner_text()
    assert frame.locator("img, b, i").count() == 0
    assert frame.locator("script").count() == 1
    assert "ran" not in (page.title(), page.frames[1].title())
