"""The same readings under other exporters' names."""
