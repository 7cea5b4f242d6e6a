"""A zoo in which each model has its own data files and its own rule."""

from tests.support.cli import build
from tests.support.data_zoo import model, write


def echo(**declared):
    """A graph that gives each input back, with `_` after its name."""
    sides = (", ".join(f"{kind} {n}{end}" for n, kind in declared.items()) for end in ("", "_"))
    nodes = " ".join(f"{name}_ = Identity({name})" for name in declared)
    return "({}) => ({}) {{ {} }}".format(*sides, nodes)


class DataZoo:
    def __init__(self, root):
        self.zoo, self.out, self.rules = root / "zoo", root / "out", []

    def add(self, name, graph, files=None, keys="", data=None):
        """`data` defaults to the first of the files."""
        model(self.zoo / name, graph)
        for file, content in (files or {}).items():
            write(self.zoo / name / file, content)
        data = data or next(iter(files or ()), None)
        keys += f'\ndata = "{name}/{data}"' if data else ""
        self.rules.append(f'[[model]]\nmatch = "{name}"\n{keys}\n')

    def build(self, *flags, **options):
        write(self.zoo / "fixturegen.toml", "".join(self.rules))
        self.run = build(self.zoo, self.out, *flags, **options)
        return self.run

    def cases(self, name):
        return [case.split("/")[1] for case in self.run.results if case.startswith(f"{name}/")]

    def warnings(self, case):
        return "\n".join(self.run.results[case]["warnings"])
