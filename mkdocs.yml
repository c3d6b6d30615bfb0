site_name: anydiff
site_description: One interface for derivatives over JAX, PyTorch, autograd and finite differences
strict: true
validation:
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src, ext]
          options:
            preload_modules: [anydiff_jax, anydiff_torch, anydiff_autograd, anydiff_casadi, anydiff_mlx, anydiff_tensorflow, anydiff_finitediff]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members: false

nav:
  - Tutorial: index.md
  - Guides:
      - operators.md
      - backends.md
      - wrapping.md
      - numpy.md
      - compiling.md
      - silent-zeros.md
      - finite-differences.md
      - sparsity.md
      - solvers.md
      - scipy.md
      - testing.md
      - coming-from.md
  - Look-up:
      - errors.md
      - limits.md
      - versions.md
      - performance.md
      - reference.md
  - Contributing:
      - writing-a-backend.md
      - architecture.md
