"""`--until-decided`: stopping an arm once its verdict is settled, and figures that allow for it."""
