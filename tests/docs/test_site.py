import re
from pathlib import Path

import diverse_tf as dv
from tests.docs.examples import ROOT


def test_every_page_is_in_the_site_and_has_its_examples_run():
    tests = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    site, rules = ((ROOT / name).read_text("utf-8") for name in ("mkdocs.yml", "Makefile"))
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        name, text = page.relative_to(ROOT).as_posix(), page.read_text("utf-8")
        assert f"- {name}\n" in site
        if re.search("^(```python|diverse )", text, re.MULTILINE):
            assert re.search(rf'run_examples\(\s*"{name}"', tests), name
        for target in re.findall(r"(?:^|`)make ([a-z][\w-]+)", text, re.MULTILINE):
            assert f"\n{target}:" in rules, (name, target)
    listed = re.findall(
        r"^::: diverse_tf\.(\w+)", (ROOT / "docs/reference/api.md").read_text("utf-8"), re.MULTILINE
    )
    assert sorted(listed) == sorted(dv.__all__)


def test_links_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for link, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / link if link else page
            if not target.exists():
                broken.append((page.name, link))
            elif anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                if anchor not in [title.lower().replace(" ", "-") for title in titles]:
                    broken.append((page.name, f"{link}#{anchor}"))
    assert not broken
