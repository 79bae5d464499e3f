"""Draw a model: a row for each component and a column for each mode.

example:
  parcpd plot model.npz --color-by group -o components.pdf
"""

from __future__ import annotations

import argparse

from parcpd.cli import common, groups


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file; a validated one has its intervals drawn")
    add("-o", "--output", required=True, metavar="FILE", help="the image: .png, .svg or .pdf")
    groups.add_argument(parser)
    add("--components", type=common.integers, metavar="0,2", help="those to draw (default: all)")
    common.add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from parcpd.analysis.figures.canvas import check_image_output, save_image
    from parcpd.api.report import plot
    from parcpd.io.models import load_model

    def draw() -> None:
        check_image_output(output)
        model, color_by = load_model(arguments.model), groups.read(arguments)
        save_image(plot(model, color_by, components=arguments.components), output)

    output = arguments.output
    common.check_output(output, arguments.model, groups.file_of(arguments))
    common.world().from_root(draw)
    common.finish(arguments, f"wrote {output}", {"output": output})
