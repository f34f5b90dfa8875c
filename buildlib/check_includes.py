"""Checks that includes between the top-level parts run one way. Takes the files to check."""
import re
import sys
from pathlib import Path
from typing import Iterator

# A part may include itself and the parts of earlier layers.
LAYERS = [["include"], ["common"], ["device"], ["host"], ["providers", "tools"], ["tests", "bench"]]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}
RANK["examples"] = RANK["common"]  # they show the public headers alone


def faults(path: Path) -> Iterator[str]:
    own = path.parts[0]
    for number, line in enumerate(path.read_text().splitlines(), 1):
        match = re.match(r'\s*#\s*include\s*["<]([^/">]+)/', line)
        other = match[1] if match else own
        if other == "..":
            yield f"{path}:{number}: name the header from the top of the tree"
        elif other != own and other in RANK and RANK[other] >= RANK.get(own, 0):
            yield f"{path}:{number}: {own}/ must not include {other}/"


if __name__ == "__main__":
    found = [fault for name in sys.argv[1:] for fault in faults(Path(name))]
    sys.exit("\n".join(found) or None)
