name: fixturegen
description: Test a model's server, or build fixtures, show how they changed and replay them
branding:
  icon: check-circle
  color: blue

inputs:
  model:
    description: A model's folder, an ONNX file or hf://ORG/NAME, to run `fixturegen test` with url. In place of zoo.
    default: ""
  zoo:
    description: The folder of models. Without it nothing is built, and out must hold fixtures.
    default: ""
  out:
    description: The folder of fixtures.
    default: build/fixtures
  format:
    description: Formats to store, of ort, v2 and json, with spaces between. The default tests v2 servers too.
    default: ""
  config:
    description: A rules file, instead of fixturegen.toml.
    default: ""
  check:
    description: If true, write nothing, and fail unless the fixtures are current.
    default: "false"
  shard:
    description: I/N, to build one part of the zoo in a matrix.
    default: ""
  args:
    description: More arguments for `fixturegen build`, quoted as in a shell. Nothing is expanded.
    default: ""
  diff:
    description: A commit, or REF:PATH, whose fixtures to compare with out in the job's summary.
    default: ""
  url:
    description: A server to replay the fixtures against. The result goes in the job's summary.
    default: ""
  headers:
    description: Headers to send to that server, one on each line, as NAME:VALUE.
    default: ""
  replay-args:
    description: More arguments for `fixturegen replay`, quoted as args is.
    default: ""
  extras:
    description: Extras to install, with commas between, such as images.
    default: ""

outputs:
  report:
    description: The path of the build's JSON report.
    value: ${{ steps.install.outputs.report }}
  reports:
    description: A folder with test, diff and replay as .json, .md and .html.
    value: ${{ steps.install.outputs.reports }}
  changed:
    description: With diff, true if the fixtures differ beyond their tolerances, and else false.
    value: ${{ steps.build.outputs.changed }}

# Inputs reach the scripts only through `env`, so that none is ever read as code.
runs:
  using: composite
  steps:
    - id: install
      name: Install fixturegen
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
        MODEL: ${{ inputs.model }}
      run: |
        if [[ ! $EXTRAS =~ ^[a-z,\ ]*$ ]]; then
          echo "::error::extras takes names with commas between, such as images,dask"
          exit 2
        fi
        if ! python -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
          echo "::error::fixturegen needs Python 3.11 or later: run actions/setup-python first"
          exit 3
        fi
        [[ ! $MODEL ]] || EXTRAS=transformers${EXTRAS:+,$EXTRAS}
        home=$(mktemp -d "$RUNNER_TEMP/fixturegen.XXXXXX")
        python -m venv "$home/venv"
        scripts=$home/venv/bin
        [[ -d $scripts ]] || scripts=$home/venv/Scripts
        cd "$GITHUB_ACTION_PATH" || exit
        "$scripts/python" -m pip install --quiet --disable-pip-version-check ".${EXTRAS:+[$EXTRAS]}"
        # Later steps get the command, and keep their own python and pip.
        mkdir "$home/bin"
        cp "$scripts"/fixturegen* "$home/bin"
        echo "$home/bin" >> "$GITHUB_PATH"
        printf '%s\n' "report=$home/report.json" "reports=$home/reports" >> "$GITHUB_OUTPUT"

    - id: build
      name: Test, or build, diff and replay
      shell: bash
      env:
        MODEL: ${{ inputs.model }}
        ZOO: ${{ inputs.zoo }}
        OUT: ${{ inputs.out }}
        FORMAT: ${{ inputs.format }}
        CONFIG: ${{ inputs.config }}
        CHECK: ${{ inputs.check }}
        SHARD: ${{ inputs.shard }}
        ARGS: ${{ inputs.args }}
        BASE: ${{ inputs.diff }}
        URL: ${{ inputs.url }}
        HEADERS: ${{ inputs.headers }}
        REPLAY_ARGS: ${{ inputs.replay-args }}
        REPORT: ${{ steps.install.outputs.report }}
        REPORTS: ${{ steps.install.outputs.reports }}
      run: |
        refuse() { echo "::error::$1"; exit 2; }
        add_words() {
          WORDS=$2 python -c 'import os, shlex
        for word in shlex.split(os.environ["WORDS"]): print(word, end="\0")' \
            > "$REPORT.args" 2> /dev/null || refuse "$1 has an open quote, or ends in a backslash"
          while IFS= read -r -d '' word; do flags+=("$word"); done < "$REPORT.args"
          rm "$REPORT.args"
        }
        summarise() {
          [[ ! -f $REPORTS/$1.md ]] || { cat "$REPORTS/$1.md"; echo; } >> "${GITHUB_STEP_SUMMARY:-/dev/null}"
        }
        [[ ! $MODEL || ($URL && ! $ZOO$FORMAT$SHARD$BASE) ]] ||
          refuse "model needs url, and excludes zoo, format, shard and diff"
        [[ $OUT && ($ZOO || $URL || $BASE) ]] ||
          refuse "zoo and out must each name a folder, unless out alone is for url or diff"
        [[ $CHECK =~ ^(true|false)$ ]] || refuse "check must be true or false"
        [[ $ZOO || $CHECK == false ]] || refuse "check needs zoo"
        [[ $URL || ! $HEADERS$REPLAY_ARGS ]] || refuse "headers and replay-args need url, which is empty"
        status=0

        if [[ $ZOO ]]; then
          flags=("--json=$REPORT" "--markdown=$REPORTS/build.md")
          for name in $(tr -c 'A-Za-z0-9' ' ' <<< "$FORMAT"); do flags+=("--format=$name"); done
          [[ ! $CONFIG ]] || flags+=("--config=$CONFIG")
          [[ ! $SHARD ]] || flags+=("--shard=$SHARD")
          [[ $CHECK == false ]] || flags+=(--check)
          add_words args "$ARGS"
          fixturegen build "${flags[@]}" -- "$ZOO" "$OUT" || { status=$?; summarise build; exit $status; }
        fi

        if [[ $BASE ]]; then
          flags=("--json=$REPORTS/diff.json" "--markdown=$REPORTS/diff.md" "--html=$REPORTS/diff.html")
          # A change is for the reviewer to judge, so it is neither a failure nor an annotation.
          GITHUB_ACTIONS=false fixturegen diff "${flags[@]}" -- "git:${BASE#git:}" "$OUT" || status=$?
          summarise diff
          if ((status == 1)) && python -c 'import json, sys
        report = json.load(open(sys.argv[1]))
        codes = {result["code"] for result in report["results"]}
        sys.exit(bool(report["error"] or codes - {None, "added", "removed", "changed"}))' "$REPORTS/diff.json"
          then
            echo "changed=true" >> "$GITHUB_OUTPUT"
            status=0
          elif ((status == 0)); then
            echo "changed=false" >> "$GITHUB_OUTPUT"
          fi
        fi

        if [[ $URL ]]; then
          verb=replay
          [[ ! $MODEL ]] || verb="test"
          flags=("--json=$REPORTS/$verb.json" "--markdown=$REPORTS/$verb.md" "--html=$REPORTS/$verb.html")
          [[ ! $CONFIG ]] || flags+=("--config=$CONFIG")
          while read -r line; do [[ ! $line ]] || flags+=("--header=$line"); done <<< "${HEADERS//$'\r'/}"
          add_words replay-args "$REPLAY_ARGS"
          if [[ $MODEL ]]; then
            flags+=("--out=$OUT")
            add_words args "$ARGS"
          fi
          fixturegen "$verb" "${flags[@]}" -- "${MODEL:-$OUT}" "$URL" || status=$?
          summarise "$verb"
        fi
        exit $status
