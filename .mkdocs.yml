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
  - Guides:
      - own-model.md
      - sensors.md
      - gps.md
      - attitude.md
      - many-objects.md
      - counts.md
      - tuning.md
      - default.md
      - checking.md
      - recipes.md
      - change-points.md
      - pandas.md
      - many-series.md
      - command-line.md
      - saving.md
      - filterpy.md
      - estimators.md
  - Reference:
      - models.md
      - api.md
      - troubleshooting.md
      - speed.md
      - mathematics.md
      - architecture.md
