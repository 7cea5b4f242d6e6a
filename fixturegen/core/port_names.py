"""What exporters call the inputs that describe another one."""

import re

LENGTHS = re.compile(r"(^|_)(seq)?len(gth)?s?$", re.I)
POSITIONS = re.compile(r"(^|_)pos(ition)?s?(_ids?)?$", re.I)
RATE = re.compile(r"^(sr|fs|rate|sampl(e|ing)_?rate)$", re.I)
