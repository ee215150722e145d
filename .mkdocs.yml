site_name: kalman
site_dir: build/site
theme:
  name: readthedocs
markdown_extensions: [tables, toc]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/typed]  # An installed copy, in which models/ is kalman.models.
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            inherited_members: true
nav:
  - index.md
  - tutorial.md
  - gallery.md
  - Guides to time series:
      - default.md
      - tuning.md
      - checking.md
      - counts.md
      - change-points.md
      - recipes.md
  - Guides to tracking:
      - sensors.md
      - gps.md
      - attitude.md
      - many-objects.md
  - Guides to other models:
      - own-model.md
      - estimators.md
  - Guides to data and tools:
      - pandas.md
      - many-series.md
      - command-line.md
      - saving.md
      - filterpy.md
  - Reference:
      - models.md
      - reference/results.md
      - reference/fitting.md
      - reference/streams.md
      - reference/estimators.md
      - reference/filterpy.md
      - reference/file-format.md
      - api.md
      - troubleshooting.md
      - reference/accuracy.md
      - speed.md
      - mathematics.md
      - architecture.md
