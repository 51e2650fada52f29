import re
import shutil
import subprocess

import numpy as np
import pytest
from random_networks import network, random_rows, random_spec, random_targets

import nnspec

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def typeset(source, folder):
    (folder / "page.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "page.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="latin-1")
    assert done.returncode == 0, done.stdout[-2000:]
    assert not re.search(r"Overfull \\hbox|Missing character", (folder / "page.log").read_text("latin-1"))


def test_no_control_character_gets_through(hostile):
    explanation = hostile.explain(gradients=True)
    for form in (explanation.text(), explanation.markdown(), explanation.latex()):
        assert form.replace("\n", "").isprintable()
    assert hostile.spec.description.partition("\x1b")[0] in explanation.text()
    assert "<b>& = 1, $\\{%}$ = 2, a|b_*/\"' = 3" in explanation.text()


def test_markdown_escapes_all_that_it_would_obey(hostile):
    markdown = hostile.explain(gradients=True).markdown()
    prose = re.sub(r"^\$\$\n.*\n\$\$$|^#+ |\*\*(?=\S)(.*?\S)\*\*", r"\1", markdown, flags=re.MULTILINE)
    assert not re.search(
        r"[<>&*_$`|#\\]|\]\(|^- \*/", re.sub(r"\\[^\w\s]|\\_|`\$+`", "x", prose), re.MULTILINE
    )
    plain = re.sub(r"\\(.)|`(\$+)`", r"\1\2", markdown)
    assert hostile.spec.description.partition("\x1b")[0] in plain


@needs_latex
def test_latex_sets_hostile_text_as_text(hostile, tmp_path):
    typeset(hostile.explain(gradients=True).latex(), tmp_path)
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")
    page = subprocess.check_output(["pdftotext", "page.pdf", "-"], cwd=tmp_path, encoding="utf-8")
    for words in (
        "<script>alert(1)</script>",
        "100% a_b",
        "\\end{document}",
        "$x$",
        "Gradients of the input",
    ):
        assert words.replace(" ", "") in "".join(page.split())


@needs_latex
def test_latex_compiles_for_every_kind_and_for_long_sums(tmp_path):
    rng, explanations = np.random.default_rng(1), []
    for _ in range(12):
        net = network(random_spec(rng, depth=6, widest=3))
        explanations.append(
            net.explain(random_rows(rng, net, 1), random_targets(rng, net, 1), gradients=True)
        )
    wide = nnspec.loads("{seed: 1, input: 4000, layers: [{units: 30}]}")
    explanations += [
        wide.explain(np.full(4000, -1e-7), **choice, digits=17) for choice in ({}, {"neuron": 0})
    ]
    # One run for all: each document's declarations, then each one's body.
    starts, bodies = zip(*(e.latex().split("\\begin{document}") for e in explanations), strict=True)
    declarations = {line for start in starts for line in re.findall(r"\\DeclareUnicode.*\n", start)}
    body = "".join(bodies).replace("\\end{document}", "")
    typeset(f"{starts[0]}{''.join(sorted(declarations))}\\begin{{document}}{body}\\end{{document}}", tmp_path)


def test_saving_and_notebooks(tmp_path):
    explanation = nnspec.load("example:mazur").explain()
    forms = {"a.txt": str(explanation), "a.md": explanation._repr_markdown_(), "a.TEX": explanation.latex()}
    for name, text in forms.items():
        explanation.save(tmp_path / name)
        assert (tmp_path / name).read_bytes() == text.encode() + b"\n"
    with pytest.raises(nnspec.NnspecError, match=r"\.txt, \.md or \.tex"):
        explanation.save(tmp_path / "a.pdf")
    with pytest.raises(nnspec.NnspecError, match="did you mean 'latex'"):
        explanation.save(tmp_path / "a.txt", "late")


@needs_latex
def test_a_worksheet_compiles_with_its_picture(tmp_path):
    pytest.importorskip("resvg_py")
    sheet = nnspec.load("example:letters_recipe").explain(
        rate=0.1, worksheet=True, picture=tmp_path / "a net_1.png"
    )
    sheet.save(tmp_path / "sheet.tex")
    typeset((tmp_path / "sheet.tex").read_text("utf-8"), tmp_path)
    assert b"/Subtype /Image" in (tmp_path / "page.pdf").read_bytes()
