from pathlib import Path
from typing import Annotated

from typer import Argument

from rankscope.errors import RankscopeError


def init(path: Annotated[Path, Argument(metavar="FILE")] = Path("campaign.yaml")) -> None:
    """Write a commented campaign file to start from.

    \b
    rankscope init study.yaml
    """
    import rankscope

    starter = Path(rankscope.__file__).parent / "workflows" / "starter.yaml"
    try:
        with path.open("xb") as file:
            file.write(starter.read_bytes())
    except OSError as error:
        raise RankscopeError(f"{path}: {error.strerror}. Name another file.") from error
    print(path)
