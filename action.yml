name: lowerlens review
description: Record two ExecuTorch programs in turns, review their traces, and fail the job if the candidate does not pass.

inputs:
  baseline:
    description: The baseline's .pte or .bpte. Its .ptd and .etrecord are looked for beside it.
    required: true
  candidate:
    description: The same for the candidate.
    required: true
  python:
    description: The Python, or the environment, that has ExecuTorch. By default the python3 on the PATH.
  command:
    description: A template for another runner, as `lowerlens record --command` takes it.
  inputs:
    description: A .npy, .npz or .bpte file. By default the inputs are made from the shapes.
  method:
    description: The method to run. By default, all are run.
  tokens:
    description: The length of a language model's prompt.
  processes:
    description: How many processes run each side. By default five, and more until the verdict is firm.
  settle:
    description: For how many seconds to add processes while the verdict is in doubt. By default 300, or 0 with processes.
  runs:
    description: How many times a process runs each method.
  threads:
    description: The size of the runtime's thread pool.
  timeout:
    description: How many seconds one process may take.
  time-budget:
    description: How much slower a run may become, such as 5% or 200us.
  size-budget:
    description: How much the file may grow, such as 1% or 64KiB.
  memory-budget:
    description: How much its planned memory may grow.
  footprint-budget:
    description: How much its estimated RAM may grow.
  min-sqnr:
    description: The lowest ratio of signal to noise, in dB, for any output against the baseline's. A new NaN always fails.
  max-size:
    description: A ceiling on the candidate's size, such as 50MB.
  max-ram:
    description: A ceiling on its estimated RAM, such as 512MiB.
  max-time:
    description: A ceiling on the time of a run, such as 20ms. For single phases, a line like decode=20ms for each.
  loader:
    description: For max-ram, how the app loads it. By default from a file, which needs the most.
  weight-cache:
    description: With `true`, max-ram counts on XNNPACK's weight cache.
  shared-arenas:
    description: With `true`, max-ram counts on the methods sharing their arenas.
  ns-per-tick:
    description: The length of a tick of the traces' clock.
  allow-inconclusive:
    description: With `true`, an inconclusive review passes. By default it fails the job with status 2.
  limit-decompressed-bytes:
    description: The most bytes that decompressing may add to a file.
  limit-rows:
    description: The most rows that a file may claim, if that is more than its size in bytes.
  limit-depth:
    description: How deeply a file's parts may nest.
  limit-line-length:
    description: The most characters in one line of a file.
  limit-compression-layers:
    description: How many layers of compression a file may have.
  artifact:
    description: The name under which the page is kept. Each use in one workflow run needs its own.
    default: lowerlens-review

outputs:
  status:
    description: 0 if the review and the ceilings passed, 1 if one failed, 2 for an error or for evidence that cannot be judged, 70 for a crash.
    value: ${{ steps.review.outputs.status }}
  folder:
    description: Holds baseline/, candidate/, review.html, review.md and review.json, and with a ceiling the same of check.
    value: ${{ steps.review.outputs.folder }}

# Inputs reach the scripts as variables. Pasted into a script's text, they would be run as shell code.
# Most tools fail with 1, which here means a regression, so each script gives 2 for a failure of its own.
runs:
  using: composite
  steps:
    - name: Install lowerlens, unless the job has it
      id: install
      shell: bash
      env:
        SOURCE: ${{ github.action_path }}
      run: |
        trap 'exit 2' ERR
        if ! lowerlens=$(command -v lowerlens); then
          # An environment of its own leaves the versions in ExecuTorch's alone.
          environment=$RUNNER_TEMP/lowerlens-environment
          lowerlens=$environment/bin/lowerlens
          # The next step reports a failure, so that it has a status and a summary.
          { python3 -m venv "$environment" && "$environment/bin/pip" install -q "$SOURCE"; } || lowerlens=
        fi
        echo "lowerlens=$lowerlens" >>"$GITHUB_OUTPUT"

    - name: Record, review and write the summary
      id: review
      shell: bash
      env:
        LOWERLENS: ${{ steps.install.outputs.lowerlens }}
        LL_BASELINE: ${{ inputs.baseline }}
        LL_CANDIDATE: ${{ inputs.candidate }}
        LL_PYTHON: ${{ inputs.python }}
        LL_COMMAND: ${{ inputs.command }}
        LL_INPUTS: ${{ inputs.inputs }}
        LL_METHOD: ${{ inputs.method }}
        LL_TOKENS: ${{ inputs.tokens }}
        LL_PROCESSES: ${{ inputs.processes }}
        LL_SETTLE: ${{ inputs.settle }}
        LL_RUNS: ${{ inputs.runs }}
        LL_THREADS: ${{ inputs.threads }}
        LL_TIMEOUT: ${{ inputs.timeout }}
        LL_TIME_BUDGET: ${{ inputs.time-budget }}
        LL_SIZE_BUDGET: ${{ inputs.size-budget }}
        LL_MEMORY_BUDGET: ${{ inputs.memory-budget }}
        LL_FOOTPRINT_BUDGET: ${{ inputs.footprint-budget }}
        LL_MIN_SQNR: ${{ inputs.min-sqnr }}
        LL_MAX_SIZE: ${{ inputs.max-size }}
        LL_MAX_RAM: ${{ inputs.max-ram }}
        LL_MAX_TIME: ${{ inputs.max-time }}
        LL_LOADER: ${{ inputs.loader }}
        LL_WEIGHT_CACHE: ${{ inputs.weight-cache }}
        LL_SHARED_ARENAS: ${{ inputs.shared-arenas }}
        LL_NS_PER_TICK: ${{ inputs.ns-per-tick }}
        LL_ALLOW_INCONCLUSIVE: ${{ inputs.allow-inconclusive }}
        LL_LIMIT_DECOMPRESSED_BYTES: ${{ inputs.limit-decompressed-bytes }}
        LL_LIMIT_ROWS: ${{ inputs.limit-rows }}
        LL_LIMIT_DEPTH: ${{ inputs.limit-depth }}
        LL_LIMIT_LINE_LENGTH: ${{ inputs.limit-line-length }}
        LL_LIMIT_COMPRESSION_LAYERS: ${{ inputs.limit-compression-layers }}
      run: |
        trap 'echo status=2 >>"$GITHUB_OUTPUT" || true; exit 2' ERR
        folder=$(mktemp -d "$RUNNER_TEMP/lowerlens-XXXXXX")
        add() { [ -z "$2" ] || options+=("--$1=$2"); }
        add_flag() { [[ ! $2 =~ ^(true|True|TRUE)$ ]] || options+=("--$1"); }

        add_limits() {
          add limit-decompressed-bytes "$LL_LIMIT_DECOMPRESSED_BYTES"
          add limit-rows "$LL_LIMIT_ROWS"
          add limit-depth "$LL_LIMIT_DEPTH"
          add limit-line-length "$LL_LIMIT_LINE_LENGTH"
          add limit-compression-layers "$LL_LIMIT_COMPRESSION_LAYERS"
        }

        record() {
          options=(--out "$folder" --no-progress)
          [ -n "$LL_COMMAND$LL_PYTHON" ] || LL_PYTHON=python3
          add python "$LL_PYTHON"
          add command "$LL_COMMAND"
          add inputs "$LL_INPUTS"
          add method "$LL_METHOD"
          add tokens "$LL_TOKENS"
          add processes "$LL_PROCESSES"
          add settle "$LL_SETTLE"
          add runs "$LL_RUNS"
          add threads "$LL_THREADS"
          add timeout "$LL_TIMEOUT"
          add_limits
          "$LOWERLENS" record "${options[@]}" -- "$LL_BASELINE" "$LL_CANDIDATE"
        }

        review() {
          options=(--html "$folder/review.html" --markdown "$folder/review.md" --json "$folder/review.json")
          add time-budget "$LL_TIME_BUDGET"
          add size-budget "$LL_SIZE_BUDGET"
          add memory-budget "$LL_MEMORY_BUDGET"
          add footprint-budget "$LL_FOOTPRINT_BUDGET"
          add min-sqnr "$LL_MIN_SQNR"
          add ns-per-tick "$LL_NS_PER_TICK"
          add_limits
          add_flag allow-inconclusive "$LL_ALLOW_INCONCLUSIVE"
          "$LOWERLENS" review "${options[@]}" "$folder/baseline" "$folder/candidate"
        }

        check() {
          [ -n "$LL_MAX_SIZE$LL_MAX_RAM$LL_MAX_TIME" ] || return 0
          options=(--html "$folder/check.html" --markdown "$folder/check.md" --json "$folder/check.json")
          add max-size "$LL_MAX_SIZE"
          add max-ram "$LL_MAX_RAM"
          while read -r ceiling; do add max-time "$ceiling"; done <<<"$LL_MAX_TIME"
          add loader "$LL_LOADER"
          add_flag weight-cache "$LL_WEIGHT_CACHE"
          add_flag shared-arenas "$LL_SHARED_ARENAS"
          add ns-per-tick "$LL_NS_PER_TICK"
          add_limits
          "$LOWERLENS" check "${options[@]}" "$folder/candidate"
        }

        # Both run, and a sure failure of either counts before a doubt of the other.
        judge() {
          local gate own worst=0
          for gate in review check; do
            own=0
            $gate || own=$?
            # A gate that fails the candidate has written its report. Any other 1 is a failure to start.
            [ "$own" != 1 ] || [ -f "$folder/$gate.md" ] || own=70
            [ "$own" = 0 ] || [ "$worst" = 1 ] || worst=$own
          done
          return "$worst"
        }

        # Done in the shell, since the message may be that lowerlens cannot start.
        without_folders() {
          local text=$1 each
          # These are known in full, and so may hold spaces.
          for each in "$folder" "$PWD" "${LL_BASELINE%/*}" "${LL_CANDIDATE%/*}" "${LL_INPUTS%/*}" "$RUNNER_TEMP" "$HOME"; do
            each=$each/
            [[ $each != /?* ]] || text=${text//"$each"/}
          done
          printf '%s\n' "$text" | sed -E "s#(^|[][ \"'(=,:<>\`])/([^/ \"']+/)*([^/ ])#\1\3#g"
        }

        # Messages are held in memory, where a full disk cannot lose them.
        status=0
        if [ -z "$LOWERLENS" ]; then
          status=2 errors="lowerlens could not be installed. The log of that step says why."
        else
          { errors=$({ record && judge; } 2>&1 >&3) || status=$?; } 3>&1
        fi
        # A recording never gives 1 but when it fails to start.
        [ "$status" != 1 ] || [ -f "$folder/review.md" ] || [ -f "$folder/check.md" ] || status=70
        [ -z "$errors" ] || printf '%s\n' "$errors" >&2 || true

        report() {
          if [ -f "$folder/$1.md" ]; then
            cat "$folder/$1.md"
          else
            printf '### lowerlens gave no %s\n\n' "$1" && without_folders "$errors" | sed 's/^/    /'
          fi
        }

        summary() {
          report review || return
          [ -z "$LL_MAX_SIZE$LL_MAX_RAM$LL_MAX_TIME" ] || [ ! -d "$folder/candidate" ] || { echo && report check; }
        }

        summary >>"$GITHUB_STEP_SUMMARY" || [ "$status" != 0 ] || status=2
        printf 'status=%s\nfolder=%s\n' "$status" "$folder" >>"$GITHUB_OUTPUT"

    - name: Keep the page
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        # Never the recording, whose outputs can tell of the inputs.
        path: |
          ${{ steps.review.outputs.folder }}/review.*
          ${{ steps.review.outputs.folder }}/check.*
        if-no-files-found: ignore

    - name: Fail unless the review passed
      shell: bash
      env:
        STATUS: ${{ steps.review.outputs.status }}
      run: |
        case $STATUS in
          0) ;;
          1) echo "::error title=lowerlens::The candidate did not pass. The job's summary says why." ;;
          2) echo "::error title=lowerlens::The candidate could not be judged. The job's summary says why." ;;
          *) echo "::error title=lowerlens::lowerlens crashed, with status $STATUS." ;;
        esac || true
        exit "${STATUS:-70}"
