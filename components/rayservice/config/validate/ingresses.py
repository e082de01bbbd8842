"""Keys of an Ingress that contradict each other, or that Kubernetes would refuse."""

import re
from collections.abc import Iterator

from rayservice.model.errors import Problem, warning
from rayservice.model.ingress import CLASS_ANNOTATION, class_name_of
from rayservice.model.spec import Ingress, ServiceSpec
from rayservice.model.unknown import UNKNOWN

_REFUSED_IN_PATH = re.compile(r"//|/\.\.?(?:/|$)|%2[fF]")


def ingress_problems(spec: ServiceSpec) -> Iterator[Problem]:
    for place, ingress in ((("ingress",), spec.ingress), (("dashboard", "ingress"), spec.dashboard.ingress)):
        if ingress:
            yield from (problem.under(place) for problem in _problems(ingress))


def _problems(ingress: Ingress) -> Iterator[Problem]:
    given = [key for key in ("host", "hosts", "path", "paths") if key in ingress.model_fields_set]
    given = [key for key in given if getattr(ingress, key)]
    for one, several in (("host", "hosts"), ("path", "paths")):
        if one in given and several in given:
            yield Problem(
                (one,), f"{several} is set too. Move this into {several}, or unset an inherited one with null"
            )
    if "rules" in ingress.spec:
        yield from (warning((key,), "has no effect, since spec.rules replaces our rules. Remove it") for key in given)
    for place, path in [(("path",), ingress.path), *((("paths", at), path) for at, path in enumerate(ingress.paths))]:
        if _REFUSED_IN_PATH.search(path):
            yield Problem(place, "Kubernetes refuses //, /./, /../ and %2F in an Ingress's path. Remove it", path)
        elif "*" in path or "?" in path:
            yield warning(place, "this is a prefix, with no pattern or query: /fruit covers all below it", path)
    classes = {class_name_of(ingress), ingress.annotations.get(CLASS_ANNOTATION)} - {None}
    if len(classes) > 1 and UNKNOWN not in classes:
        yield Problem(("className",), f"the annotation {CLASS_ANNOTATION} names another class. Keep one of the two")
