# Fails a pull request that makes a model slower or larger than baseline.json says. See docs/ci.md.
# Copy this to .github/workflows/models.yml, beside your zoo.toml, baseline.json and requirements.txt.
name: models

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      FARM_DB: .farm/farm.db
      RUN_NAME: ci-${{ github.run_id }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the pinned npu-farm, Vela and LiteRT
        run: pip install -r requirements.txt
      # The store only saves time. The verdict is the same without it.
      - uses: actions/cache@v4
        with:
          path: .farm
          key: farm-${{ hashFiles('requirements.txt') }}-${{ github.sha }}
          restore-keys: farm-${{ hashFiles('requirements.txt') }}-
      # Exit code 1 means that a model has no build, which the gate judges.
      - name: Build the models
        run: farm sweep zoo.toml --name "$RUN_NAME" || test $? -eq 1
      - name: Write the report, and the baseline that would accept this run
        run: |
          farm report "$RUN_NAME" -o results/report.html
          farm baseline "$RUN_NAME" -o results/baseline.json
      - uses: actions/upload-artifact@v4
        with:
          name: models-${{ github.run_attempt }}
          path: results
      - name: Compare with the baseline
        run: |
          farm diff "$RUN_NAME" --against baseline.json --markdown diff.md || verdict=$?
          if test -f diff.md; then cat diff.md >> "$GITHUB_STEP_SUMMARY"; fi
          exit "${verdict:-0}"
