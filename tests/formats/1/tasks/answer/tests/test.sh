#!/bin/bash
[ "$(cat answer)" = "$WANTED" ] && r=1 || r=0
echo $r > /logs/verifier/reward.txt
