"""The names in `fusedet.__all__`, with their attributes and signatures."""

import asyncio
import inspect

import fusedet
from tests.surface.routes import IMAGE, KEY

_PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__", "__len__")
_INHERITED = {*dir(Exception), *dir(tuple)}
_OPTIONS = {
    "conf": 0.5,
    "iou": 0.5,
    "max_det": 2,
    "classes": ["cat", 1],
    "agnostic_nms": True,
    "tile": True,
}


def library_facts(model, url, parameters):
    """`parameters` are the HTTP API's. They show what else `**options` might take."""
    with (
        fusedet.Detector(model, backend="cpu") as detector,
        fusedet.Client(url, api_key=KEY) as client,
    ):
        found = detector.detect(IMAGE, conf=0)
        instances = detector, client, found, next(iter(found)), fusedet.Refusal("code", "message")
        public = {name: getattr(fusedet, name) for name in fusedet.__all__}
        for name, value in public.items():
            yield from _signature(f"python {name}", value)
            if inspect.isclass(value):
                own = [each for each in instances if type(each) is value]
                yield from _members(f"python {name}", value, own)
            if _is_error(value):
                for other, base in public.items():
                    if _is_error(base) and base is not value and issubclass(value, base):
                        yield f"python {name}: is caught as {other}"

        # Only a `Detector` can tell which names exist: a `Client` passes any on to the server.
        tried = dict.fromkeys(parameters, 1) | _OPTIONS
        names = [each for each in tried if _takes(detector.detect, {each: tried[each]})]
        options = {name: tried[name] for name in names}
        for place, call in {
            "Detector.detect": detector.detect,
            "Detector.detect_many": lambda image, **o: list(detector.detect_many([image], **o)),
            "Client.detect": client.detect,
            "Client.detect_many": lambda image, **o: list(client.detect_many([image], **o)),
            "Client.detect_async": lambda image, **o: asyncio.run(_detect_async(url, image, o)),
        }.items():
            for name in names if _takes(call, options) else ():
                # As `_signature` would put it, so that the options may become named parameters.
                yield f"python {place}({name}): by keyword"
                yield f"python {place}({name}): default None"


def _is_error(value):
    return inspect.isclass(value) and issubclass(value, Exception)


def _takes(call, options):
    try:
        call(IMAGE, **options)
    except (fusedet.Refusal, TypeError):
        return False
    return True


async def _detect_async(url, image, options):
    async with fusedet.Client(url, api_key=KEY) as client:
        return await client.detect_async(image, **options)


def _members(place, kind, instances):
    yield from (f"{place}: has {name}" for name in _PROTOCOLS if hasattr(kind, name))
    for name in {name for each in (kind, *instances) for name in dir(each)} - _INHERITED:
        if name.startswith("_"):
            continue
        if inspect.isroutine(member := getattr(kind, name, None)):
            yield from _signature(f"{place}.{name}", member)
        else:
            yield f"{place}.{name}: attribute"


def _signature(place, function):
    kind = "async function" if inspect.iscoroutinefunction(function) else "function"
    yield f"{place}: {'class' if inspect.isclass(function) else kind}"
    if _is_error(function) and function.__init__ is Exception.__init__:
        return
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate((each for each in parameters if each.name != "self"), 1):
        if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            continue
        facts = ["required" if each.default is each.empty else f"default {each.default!r}"]
        facts += [f"at position {position}"] * (each.kind is not each.KEYWORD_ONLY)
        facts += ["by keyword"] * (each.kind is not each.POSITIONAL_ONLY)
        yield from (f"{place}({each.name}): {fact}" for fact in facts)
