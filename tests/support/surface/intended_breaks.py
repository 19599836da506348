"""Where today's surface breaks a release's on purpose. CHANGELOG.md gives the upgrade step for each.

By section, as `comparison.breaks` words them. The tests fail for a break that is not here, and for an entry that
is no break.
"""

INTENDED_BREAKS = {
    # Parts of chips.
    "python": ["sliceq > QueueActivitiesView > groups > chips > gives was ['int'], and is ['int', 'float']"],
    "routes": [
        f"GET /sliceq/v1/{route} > 200 application/json > {field} > gives was ['integer'], and is ['integer', 'number']"
        for route, field in [
            ("locations/{location}/activities", ".groups > each item > .chips"),
            ("projects/{project}/locations/{location}/activities", ".groups > each item > .chips"),
            ("locations/{location}/shares", ".pools > each item > .shares > each item > .charged"),
            ("locations/{location}/shares", ".pools > each item > .shares > each item > .held > each value"),
        ]
    ],
    # Format levels.
    "commands": [
        "sliceq > upgrade is gone",
        "sliceq > up > --keep-format is gone",
        "sliceq > fleet > import > --cpu-cores is gone",
    ],
    "events": ["sliceq.format-raised.v1 is gone"],  # from a new system's log; an older log still gets one
    "metrics": [
        "admission > sliceq_format_readable is gone",
        "provisioner > sliceq_format_readable is gone",
        "status > sliceq_format_readable is gone",
        "status > sliceq_format_level is gone",
    ],
}
