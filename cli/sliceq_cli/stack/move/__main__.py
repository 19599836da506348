"""python -m sliceq_cli.stack.move FOLDER: for the volume of deploy/compose.yaml."""

import sys
from pathlib import Path

from sliceq.model.errors import SliceqError
from sliceq_cli.stack.move import move_if_needed

try:
    move_if_needed(Path(sys.argv[1]))
except SliceqError as error:
    sys.exit(f"Error: {error}")
