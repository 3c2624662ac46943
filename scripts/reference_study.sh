#!/usr/bin/env bash
# Runs the study behind docs/results.md, and adds each part to the export in outputs/reference as it finishes.
#
#   scripts/reference_study.sh                        every part
#   scripts/reference_study.sh 3b data_dir=my/copies  one part, with further overrides
#
# An interrupted part resumes. Set EXPORT to write the export to another folder.
set -euo pipefail

parts=(small 1.7b 1.7b-studies 3b 3b-free)
if [[ $# -gt 0 && $1 != *=* ]]; then
  parts=("$1")
  shift
fi

for part in "${parts[@]}"; do
  case $part in
    small)
      folder=reference-small
      settings=('studies=[knockout,sources]') ;;
    1.7b)
      folder=reference-1.7b
      settings=(model=smollm2_1_7b_base) ;;
    1.7b-studies)
      folder=reference-1.7b
      settings=(
        model=smollm2_1_7b_base dataset=triviaqa anchor=question
        'studies=[tokens,heads,saliency,patching,answer_only,boundary,detectors]'
        'detectors=[p_true,logits_mean,logits_min,probe_default,probe,mop,mop_random_gate,mop_vanilla,pr,stacked]'
        tokens.limit=40 heads.limit=40 saliency.limit=100
      ) ;;
    3b)
      folder=reference-3b
      settings=(model=smollm3_3b prompt=short) ;;
    3b-free)
      folder=reference-3b-free
      settings=(model=smollm3_3b dataset=triviaqa) ;;
    *)
      echo "There is no part '$part'. Name one of: small, 1.7b, 1.7b-studies, 3b, 3b-free." >&2
      exit 1 ;;
  esac
  anchoring experiment=reference "${settings[@]}" "$@" output_dir=outputs "name=$folder"
  anchoring export "outputs/$folder" "${EXPORT:-outputs/reference}" --add
done
