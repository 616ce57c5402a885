# @package _global_
size: default
