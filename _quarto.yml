project:
  type: website

format:
  html:
    theme: [cosmo, site.scss]
    toc: true
    format-links: false
    code-overflow: wrap
    grid:
      body-width: 1000px
      sidebar-width: 250px
      margin-width: 170px
      gutter-width: 1.1em
    html-math-method: mathml
    include-after-body: [narrow_tables.html, reading.html, search.html]

website:
  page-navigation: true
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1

# `make docs` writes both. The sidebar's contents come from the folders, by nbs/_sidebar.py.
metadata-files: [nbdev.yml, sidebar.yml]
