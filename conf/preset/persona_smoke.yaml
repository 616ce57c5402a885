# @package _global_
tested: 6
opinions: [1, 2]
