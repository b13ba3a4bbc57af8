staging:
  kind: wrapped-python
  parameters:
    wrapper: env STAGE=staging sh -c "{cmd}"
