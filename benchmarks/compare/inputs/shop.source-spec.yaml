title: Ventes du Café
source: sales.csv
regions: [north, south]
