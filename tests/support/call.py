"""`MODULE FUNCTION ARGUMENTS [python -m stepwatch ...]`: calls a test's function, and then the command."""

import importlib
import json
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[2])
    module, function, arguments = sys.argv[1:4]
    getattr(importlib.import_module(module), function)(*json.loads(arguments))
    if sys.argv[4:]:
        del sys.argv[1:7]
        importlib.import_module("stepwatch.cli").main()
