"""Load the Jinja templates, which escape all text."""

from functools import cache

import jinja2

from diverse_tf.report.links import to_download, with_live_links
from diverse_tf.report.words.rule import quantity


def template(name: str) -> jinja2.Template:
    """Return the package's template called `name`."""
    return environment().get_template(name)


@cache
def environment() -> jinja2.Environment:
    """Return the Jinja environment, with the report's filters for numbers and links."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("diverse_tf.report"),
        autoescape=True,
        optimized=False,  # a template is rendered once, so folding its constants only costs time
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for key, form in (("share", ".1%"), ("count", ",.0f"), ("fixed", ".3f"), ("brief", ".3g")):
        environment.filters[key] = lambda x, form=form: "–" if x is None else format(x, form)
    environment.filters["quantity"] = lambda x: "–" if x is None else quantity(x)
    environment.filters["to_download"] = to_download
    environment.filters["with_live_links"] = with_live_links
    return environment
