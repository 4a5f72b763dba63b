import sys

print(sorted({"torch", "socket", "threading", "stepwatch"} & set(sys.modules)))
