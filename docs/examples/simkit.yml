name: simkit

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Set the repository variable SIMKIT_GIT_URL to your clone of simkit, with @COMMIT to pin it.
      - run: pip install . "git+$SIMKIT_GIT_URL"
        env:
          SIMKIT_GIT_URL: ${{ vars.SIMKIT_GIT_URL }}
      - run: simkit check --profile "$PROFILE"
        env:
          PROFILE: ${{ github.event_name == 'schedule' && 'nightly' || 'quick' }}
      - if: always() && hashFiles('reports/latest/summary.md') != ''
        run: cat reports/latest/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: simkit
          path: reports/latest
