# @package _global_
size: long
